"""All that imports private parts of Flower. It needs the exact version that `deploy` checks."""
