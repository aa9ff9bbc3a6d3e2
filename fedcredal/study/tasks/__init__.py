"""The kinds of prediction: their labels, their regions, and how they are judged."""
