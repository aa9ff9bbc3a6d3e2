"""What happens at the server: releases in, one predictor out."""
