version: v2
modules:
  - path: .
    excludes: [dist, tools]
lint:
  use: [STANDARD]
  except: [PACKAGE_DIRECTORY_MATCH]
  ignore: [model]
breaking:
  use: [FILE, PACKAGE]
  # No program imports the stored messages, so their files may move. PACKAGE still compares every message and field.
  ignore_only:
    FILE_NO_DELETE: [internal/pb]
