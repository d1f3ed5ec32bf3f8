"""Trains a model: `python train.py data=cifar10 model=conv20`. `--help` lists the choices."""

from pathlib import Path

from imle.cli.train import main

if __name__ == "__main__":
    main(conf=Path(__file__).parent / "conf")
