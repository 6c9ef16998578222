"""Show how a chip splits an operator's input into blocks and tiles."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", help="the operator's name")


def main(args: argparse.Namespace) -> int:
    raise ValueError("planning is not available yet")
