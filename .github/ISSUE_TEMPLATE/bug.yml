name: Bug report
description: A crash, a wrong number, or a run that is slower than it should be
labels: [bug]
body:
  - type: textarea
    id: what
    attributes:
      label: What happened, and what did you expect?
      description: Include the whole error message, or the numbers that look wrong.
    validations:
      required: true
  - type: textarea
    id: command
    attributes:
      label: The command or code
      description: Add the config files and plug-ins that it uses, and name the dataset.
      render: shell
    validations:
      required: true
  - type: textarea
    id: check
    attributes:
      label: The report of `cisseg check`
      description: >-
        Run `cisseg check` on the machine where it happened, and paste what it prints. It takes a
        few minutes on a GPU and needs no data. If it does not start, paste its error instead.
      render: text
    validations:
      required: true
