"""`python -m fedcredal`."""

from fedcredal.cli.main import main

if __name__ == "__main__":
    main()
