import sys


def main() -> None:
    try:
        from nnfs_cli import cli

        cli.main()
    except KeyboardInterrupt:  # before the command has started, or after it has ended
        sys.exit(130)


if __name__ == "__main__":
    main()
