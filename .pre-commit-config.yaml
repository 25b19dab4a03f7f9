# The hook runs the project's own environment, so it agrees with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
