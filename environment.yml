# From the project's folder: conda env create -f environment.yml && conda activate agentnb
name: agentnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9.13
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - matplotlib-base>=3.9
  - numpy>=2.0
  - openpyxl>=3.1
  - pandas>=2.2.2
  - pyarrow>=18
  - pip
  - pip:
      # By path, since the name on PyPI is a stranger's. It brings anthropic, duckdb, mcp, JupyterLab and the rest.
      - --editable .[demo,lab,mcp]
