"""The flags of Hydra's that the commands take. Hydra 1.3 cannot build its own parser on 3.14."""

from argparse import ArgumentParser

from v2x_fl.common.version import __version__

_SWITCHES = {
    ("--help", "-h"): "Show this command's options",
    ("--hydra-help",): "Show Hydra's own options",
    ("--resolve",): "With --cfg, fill in the references",
    ("--run", "-r"): "Run one job, which is the default",
    ("--multirun", "-m"): "Run a job for each combination of values, such as seed=1,2",
}
_VALUES = {
    ("--package", "-p"): "With --cfg, show only this group",
    ("--config-dir", "-cd"): "A folder of your own YAML files, searched after ours",
    ("--config-path", "-cp"): "A folder of your own YAML files, searched before ours",
    ("--config-name", "-cn"): "The top YAML file, in place of the command's",
}
_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def flag_parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(f"v2x-fl {command}", add_help=False)
    add = parser.add_argument
    add("overrides", nargs="*", help="Options, each as KEY=VALUE")
    for names, summary in _SWITCHES.items():
        add(*names, action="store_true", help=summary)
    for flags, summary in _VALUES.items():
        add(*flags, help=summary)
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="Show the config, and run nothing")
    add("--info", "-i", nargs="?", const="all", choices=_TOPICS, help="Show how Hydra composes it")
    add("--version", action="version", version=__version__, help="Show the version")
    return parser
