"""Starts the `tuner` command. It imports no dependency itself, so that it can name any that is missing."""

import sys


def main() -> int:
    try:
        from tuner import cli

        return cli.main()
    except ModuleNotFoundError as error:
        module = (error.name or "tuner").partition(".")[0]
        if module == "tuner":
            raise
        print(
            f"tuner: this command needs the Python module {module}, which is not installed. A serving install cannot "
            "tune: install this package again, without --no-deps",
            file=sys.stderr,
        )
        return 1


if __name__ == "__main__":
    sys.exit(main())
