site_name: keenfit
site_description: Fit models to measurements, right by default and fast
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  *.py
  *.txt
validation:
  links:
    anchors: warn
  nav:
    omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.snippets:
      base_path: docs
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - index.md
  - gallery.md
  - Which fit suits my data?:
      - choosing.md
      - errors.md
      - spectra.md
      - global.md
      - flavour.md
      - workspaces.md
      - command.md
      - files.md
      - large.md
  - How do I write the model?:
      - models.md
      - functions.md
      - migrating.md
      - minimum.md
  - What did the fit find?:
      - results.md
      - findings.md
      - answers.md
      - methods.md
  - Tutorials:
      - tutorials/line.md
      - tutorials/calibration.md
      - tutorials/spectrum.md
      - tutorials/kinetics.md
      - tutorials/small_sample.md
      - tutorials/templates.md
      - tutorials/search.md
      - tutorials/cp.md
      - tutorials/short.md
  - How does it work?:
      - performance.md
      - architecture.md
      - reference.md
