"""`python -m kraal` is the `kraal` command."""

from kraal.cli import main

if __name__ == "__main__":
    main(prog_name="kraal")
