# Sourced by the test scripts.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect CODE TEXT COMMAND...
expect() {
  code=$1 text=$2
  shift 2
  "$@" > "$scratch/output" 2>&1 && found=0 || found=$?
  if [ "$found" != "$code" ] || { [ -n "$text" ] && ! grep -qF -- "$text" "$scratch/output"; }; then
    printf '%s: expected exit code %s and "%s", but got %s and:\n' "$*" "$code" "$text" "$found"
    cat "$scratch/output"
    exit 1
  fi
}
