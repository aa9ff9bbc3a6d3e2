"""What a simulation shows: findings, figures and its page."""
