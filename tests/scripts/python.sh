#!/bin/sh
# python.sh BUILD OPTION...: the Python tests, on the sources and the library that has been built.
set -eu
build=$1
shift
cd "$(dirname "$0")/../.."
python=$build/venv/bin/python
[ -x "$python" ] || python=python3
if ! "$python" -c 'import ml_dtypes, numpy, pytest' 2> /dev/null; then
  echo "skipped: $python lacks what tests/python/requirements.txt lists"
  exit 77
fi
TW_LIBRARY=$build/lib/libtilewright.so PYTHONPATH=$PWD/src/python PYTHONDONTWRITEBYTECODE=1 exec "$python" -m pytest -ra "$@"
