site_name: pairton-hep
strict: true
theme:
  name: material
  font: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Use: [command-line.md, inputs.md, output.md, python.md, coffea.md]
  - Go further: [more-candidates.md, taggers.md, top-mass.md, training.md, topologies.md, export.md]
  - Evidence: [method.md, models.md, studies.md, speed.md, limits.md]
  - api.md
