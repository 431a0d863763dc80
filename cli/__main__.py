"""Where `rollyard` starts. A robot's stop does not wait for the command-line library to load."""

import sys


def main() -> None:
    words = sys.argv[1:]
    if words[:2] == ["robot", "stop"] and "--help" not in words:
        from .stop import stop_robots

        stop_robots([word for word in words[2:] if word != "--json"], "--json" in words)
    else:
        from .main import main

        main()


if __name__ == "__main__":
    main()
