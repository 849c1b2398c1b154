"""``python -m hypersurv``."""

from hypersurv.cli import main

if __name__ == "__main__":
    main()
