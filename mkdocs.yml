site_name: cisseg
site_description: Class- and domain-incremental semantic segmentation
use_directory_urls: false # The built site then also opens from a folder.
hooks: [scripts/site_files.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Guides:
      - Reproduce a paper's table: reproduce.md
      - Try your own method: own_method.md
      - Teach a model your own classes: own_classes.md
      - Use several GPUs or a cluster: clusters.md
  - Reference:
      - data.md
      - protocols.md
      - methods.md
      - ledger.md
      - models.md
      - config.md
      - runs.md
      - tables.md
      - extending.md
      - api.md
  - Measurements:
      - results.md
      - speed.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As on GitHub.
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
