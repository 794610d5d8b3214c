name: choicec check
description: Check .choice specs, and show the findings as annotations.
inputs:
  paths:
    description: Specs or folders, one on each line.
    default: .
  data:
    description: Whether to check each spec against its data file too.
    default: "true"
  strict:
    description: Whether warnings fail the step.
    default: "false"
  format:
    description: Whether a spec that `choicec fmt` would change fails the step.
    default: "false"
  extras:
    description: Optional parts of choicec to install, such as `comparables`.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.14"
        update-environment: false
    - name: Install choicec
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/choicec"
        export PATH="$RUNNER_TEMP/choicec/bin:$RUNNER_TEMP/choicec/Scripts:$PATH"
        python -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Check the specs
      shell: bash
      # Inputs arrive as variables, so that none is ever read as shell code.
      env:
        PATHS: ${{ inputs.paths }}
        DATA: ${{ inputs.data }}
        STRICT: ${{ inputs.strict }}
        FORMAT: ${{ inputs.format }}
      run: |
        export PATH="$RUNNER_TEMP/choicec/bin:$RUNNER_TEMP/choicec/Scripts:$PATH"
        paths=() flags=(--format github) status=0
        while IFS= read -r path; do [ -z "$path" ] || paths+=("$path"); done <<< "$PATHS"
        [ "$DATA" = true ] || flags+=(--no-data)
        [ "$STRICT" != true ] || flags+=(--strict)
        choicec check "${flags[@]}" -- "${paths[@]}" || status=$?
        [ "$FORMAT" != true ] || choicec fmt --check -- "${paths[@]}" || status=$?
        exit "$status"
