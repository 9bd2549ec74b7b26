# Writes OUTPUT, which defines tw::kBuildId from VERSION and a hash of COMPILER and the SOURCES.
set(hashes ${COMPILER})
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash ${hashes})
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "namespace tw {\nextern const char kBuildId[] = \"${VERSION}+${hash}\";\n}\n")
