# From the project's folder: conda env create -f environment.yml && conda activate agentnb
name: agentnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.11
  - ipykernel>=7.4
  - ipywidgets>=8.1
  - matplotlib-base>=3.10
  - openpyxl>=3.1
  - pandas>=3
  - pyarrow>=22
  - pip
  - pip:
      # By path, since the name on PyPI is a stranger's. It brings anthropic, duckdb, mcp, JupyterLab and the rest.
      - --editable .[demo,mcp]
