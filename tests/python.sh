# shellcheck shell=bash
# Sourced from the top of the repository.

# Makes a virtual environment that holds the packages of a requirements file, unless it holds them already.
install_python() {
  local venv=$1 requirements=$2
  cmp -s "$requirements" "$venv/requirements.txt" && [ -x "$venv/bin/python" ] && return
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$requirements"
  cp "$requirements" "$venv/requirements.txt"
}

python_for_tests() {
  [ -z "${PHASELINE_TEST_PYTHON:-}" ] || return 0
  install_python target/python tests/requirements.txt
  export PHASELINE_TEST_PYTHON=$PWD/target/python/bin/python
}
