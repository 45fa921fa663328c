# Puts a program on the path, from conda-forge's package of the same name if it is missing. It needs tests/servers.sh.

# A second argument names another package.
need_program() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/phaseline/$1
  PATH=$PATH:$prefix/bin
  command -v "$1" >/dev/null || install_from_conda "$prefix" "${2:-$1}" PATH
}
