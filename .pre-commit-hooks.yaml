- id: choicec-check
  name: choicec check
  description: Find errors in .choice specs. For their data too, set `args` to [].
  entry: choicec check
  args: [--no-data]
  language: python
  language_version: python3.14
  files: \.choice$
  require_serial: true
- id: choicec-fmt
  name: choicec fmt
  description: Format .choice specs.
  entry: choicec fmt
  language: python
  language_version: python3.14
  files: \.choice$
  require_serial: true
