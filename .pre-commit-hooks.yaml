# Both hooks always run: a file goes stale when the settings, a list of ops or the
# generator changes, and a deleted file is not among a commit's file names.
- id: permeq-check
  name: permeq-gen sync --check
  description: Fail if a file listed under [tool.permeq] is missing, stale, edited or not added.
  entry: permeq-gen sync --check --hook
  language: python
  pass_filenames: false
  always_run: true
- id: permeq-sync
  name: permeq-gen sync
  description: Regenerate the files listed under [tool.permeq], and fail until they are added.
  entry: permeq-gen sync --hook
  language: python
  pass_filenames: false
  always_run: true
