# The tools are those of the development environment, so they agree with .ci/run.
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, entry: ruff check --fix, language: system, types_or: [python, jupyter] }
      - { id: format, name: ruff format, entry: ruff format, language: system, types_or: [python, jupyter] }
      - { id: imports, name: import layers, entry: lint-imports, language: system, types: [python], pass_filenames: false }
      - { id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false }
