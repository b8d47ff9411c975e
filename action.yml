name: onnxlab check
description: Gates the latency of ONNX models against their baselines, on the hardware of your onnxlab.
branding:
  icon: activity
  color: blue

inputs:
  url:
    description: The lab's address. Nothing is ever measured on the runner.
    required: true
  token:
    description: A submitter's token. Not needed if the lab trusts the repository; see docs/sign-in.md.
    default: ""
  project:
    description: With no token, the lab's project that trusts the repository, unless it is `default`.
    default: ""
  ca:
    description: A private CA's certificate, as PEM text. Not needed if the token names the CA.
    default: ""
  model:
    description: The model's file, folder or archive. Its external data is found and sent too.
    default: ""
  name:
    description: What the model's versions, baseline and policy go by. With `suite`, it names the suite.
    default: ""
  suite:
    description: In place of `model`, a TOML file that lists many models. They get one comment.
    default: ""
  args:
    description: More flags for `onnxlab check`, quoted as in a shell. Nothing in them is expanded.
    default: ""
  comment:
    description: "`true` keeps one comment on the pull request up to date."
    default: "false"
  github-token:
    description: For the comment. It needs `pull-requests` set to `write`.
    default: ${{ github.token }}
  python:
    description: Python 3.11 to 3.14, to install the client with.
    default: python3
  packages:
    description: More to install with the client. `huggingface-hub` for hf://, `onnx` for text models.
    default: ""

outputs:
  outcome:
    description: pass, fail, undecided or error.
    value: ${{ steps.check.outputs.outcome }}
  exit-status:
    description: That of `onnxlab check`.
    value: ${{ steps.check.outputs.exit-status }}
  run:
    description: The id of the run or the suite, which `onnxlab accept` takes.
    value: ${{ steps.check.outputs.run }}
  json:
    description: The path of the run's or the suite's document.
    value: ${{ steps.check.outputs.json }}
  markdown:
    description: The path of the Markdown report.
    value: ${{ steps.check.outputs.markdown }}

runs:
  using: composite
  steps:
    # GitHub does not enforce `required`, and the usual cause of an empty secret deserves its own words.
    - name: Require a lab
      shell: bash
      env:
        URL: ${{ inputs.url }}
        TOKEN: ${{ inputs.token }}
      run: |
        url=$URL token=$TOKEN${ACTIONS_ID_TOKEN_REQUEST_URL:-} # An identity token will do as well.
        for input in url token; do
          if [[ ! ${!input} =~ [^[:space:]] ]]; then
            said="Nothing was measured: the action's $input is empty. A pull request from a fork"
            said+=" or from Dependabot gets none of the repository's secrets; see onnxlab's docs/ci.md."
            if [[ $input == token ]]; then
              said+=" For a job with no token, grant id-token: write; see docs/sign-in.md."
            fi
            echo "::error title=onnxlab::$said"
            echo "$said" >> "$GITHUB_STEP_SUMMARY"
            exit 2
          fi
        done

    - name: Install the client
      id: client
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        PACKAGES: ${{ inputs.packages }}
      run: |
        client=$RUNNER_TEMP/onnxlab-client
        programs=$client/bin
        if [[ $RUNNER_OS == Windows ]]; then programs=$client/Scripts; fi
        cd "$GITHUB_ACTION_PATH"
        read -ra wanted <<< "${PACKAGES//[$'\n',]/ }"
        if [[ ! -x $programs/onnxlab ]]; then
          "$PYTHON" -m venv "$client"
          wanted+=(./client)
        fi
        if (( ${#wanted[@]} )); then
          "$programs/pip" install --quiet --no-compile -c requirements-dev.txt -- "${wanted[@]}"
        fi
        echo "installed-python=$programs/python" >> "$GITHUB_OUTPUT"

    - name: Check the model
      id: check
      shell: bash
      env:
        ONNXLAB_URL: ${{ inputs.url }}
        ONNXLAB_TOKEN: ${{ inputs.token }}
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_CA: ${{ inputs.ca }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        CLIENT_PYTHON: ${{ steps.client.outputs.installed-python }}
        # On Windows, Git's bash would rewrite any of these that looks like a path.
        MSYS2_ENV_CONV_EXCL: INPUT_;ONNXLAB_
      # With exec, cancelling the job reaches the command, which cancels the run.
      run: exec "$CLIENT_PYTHON" -P -m onnxlab_cli.action
