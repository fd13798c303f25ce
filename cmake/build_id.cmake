# Writes OUTPUT, which defines the `build_id` of src/base/embedded.h: a hash of the files named in the file LIST. Paths
# are relative to ROOT, so the command and the library of one source tree agree, wherever they were built.
file(READ ${LIST} files)
string(STRIP "${files}" files)
set(hashes "")
foreach(file IN LISTS files)
    file(RELATIVE_PATH path ${ROOT} ${file})
    file(SHA1 ${file} hash)
    string(APPEND hashes "${path} ${hash}\n")
endforeach()
string(SHA1 id "${hashes}")
file(WRITE ${OUTPUT} "#include \"base/embedded.h\"\n\nconst char build_id[] = \"${id}\";\n")
