"""Estimators as LightningModules, their DataModule, and the callbacks of a run."""
