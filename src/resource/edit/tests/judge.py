"""Parses each edited text on standard input, and fails unless it holds the expected keys."""

import configparser
import json
import subprocess
import sys
import tomllib

import yaml  # type: ignore[import]


def read_ini(text: str) -> object:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def read_env(text: str) -> object:
    output = subprocess.check_output(["/bin/sh", "-ac", text + "\n/usr/bin/env -0"], env={}, text=True)
    pairs = (item.split("=", 1) for item in output.split("\0")[:-1])
    return {name: value for name, value in pairs if name != "PWD"}


def read(kind: str, text: str) -> object:
    if kind == "ini":
        return read_ini(text)
    if kind == "env":
        return read_env(text)
    if kind == "toml":
        return tomllib.loads(text)
    return json.loads(text) if kind == "json" else yaml.safe_load(text) or {}


def without_empty_maps(value: object) -> object:
    if not isinstance(value, dict):
        return value
    pruned = {key: without_empty_maps(inner) for key, inner in value.items()}
    return {key: inner for key, inner in pruned.items() if inner != {}}


for case in json.load(sys.stdin):
    both = [read(case["format"], case["text"].removeprefix("\ufeff")), case["expected"]]
    if case["format"] == "toml":
        # A table that only dotted keys stand for goes with the last of them.
        both = [without_empty_maps(value) for value in both]
    found, expected = (json.dumps(value, sort_keys=True) for value in both)
    if found != expected:
        sys.exit(f"{case['about']} became {case['text']!r}\nfound    {found}\nexpected {expected}")
