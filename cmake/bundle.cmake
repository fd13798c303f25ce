# Part of the wheel's install step. Copies each library that LIBRARY needs, but the C library's own, to FOLDER, under
# a private name. The notices of the package that it came from, in CONDA_PREFIX or the system, go to NOTICES.
cmake_policy(VERSION 3.25)

function(output_of result)
    execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output RESULT_VARIABLE status ERROR_QUIET)
    string(REGEX MATCHALL "[^\n]+" lines "${output}")
    if(NOT status EQUAL 0)
        set(lines "")
    endif()
    set(${result} "${lines}" PARENT_SCOPE)
endfunction()

# Debian's `copyright` refers to the full texts of common licences, such as the LGPL, so those are needed too.
function(debian_notices result library)
    set(${result} "" PARENT_SCOPE)
    string(REGEX REPLACE "^/usr" "" tail ${library}) # A package may list it under /lib or /usr/lib.
    output_of(owners dpkg-query --search "*${tail}")
    string(REGEX MATCH "^[^:]+" package "${owners}")
    set(copyright /usr/share/doc/${package}/copyright)
    if(NOT package OR NOT EXISTS ${copyright})
        return()
    endif()
    file(READ ${copyright} text)
    string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" licences "${text}")
    set(${result} ${copyright} ${licences} PARENT_SCOPE)
endfunction()

# A conda package keeps its notices in the folder that it was unpacked to. SQLite, in the public domain, has none, so
# each package also gets a file in `destination` that names its licence and its origin.
function(conda_notices result library destination)
    set(${result} "" PARENT_SCOPE)
    if(NOT CONDA_PREFIX)
        return()
    endif()
    file(REAL_PATH ${CONDA_PREFIX} prefix)
    file(RELATIVE_PATH installed ${prefix} ${library})
    file(GLOB records ${prefix}/conda-meta/*.json)
    foreach(path IN LISTS records)
        file(READ ${path} record)
        string(FIND "${record}" "\"${installed}\"" position)
        if(position EQUAL -1)
            continue()
        endif()
        foreach(key name version build license)
            string(JSON ${key} GET "${record}" ${key})
        endforeach()
        string(JSON unpacked GET "${record}" link source)
        if(NOT EXISTS ${unpacked}/info/about.json)
            return() # The cache of packages has been cleaned.
        endif()
        file(READ ${unpacked}/info/about.json about)
        string(JSON home GET "${about}" home)
        file(WRITE ${destination}/PACKAGE
             "Conda package: ${name} ${version} ${build}\nLicence: ${license}\nSource: ${home}\n")
        file(GLOB_RECURSE notices ${unpacked}/info/licenses/*)
        if(license MATCHES "LGPL-3") # The LGPL adds permissions to the GPL, whose text GMP's package leaves out.
            list(APPEND notices /usr/share/common-licenses/GPL-3)
        endif()
        set(${result} ${notices} PARENT_SCOPE)
        return()
    endforeach()
endfunction()

file(GET_RUNTIME_DEPENDENCIES
    LIBRARIES ${LIBRARY}
    RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s)[.]so")
foreach(path IN LISTS needed)
    cmake_path(GET path FILENAME name)
    cmake_path(GET path STEM stem)
    file(COPY_FILE ${path} ${FOLDER}/${name})
    file(CHMOD ${FOLDER}/${name} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    list(APPEND copies ${FOLDER}/${name})

    file(REAL_PATH ${path} real_path)
    conda_notices(notices ${real_path} ${NOTICES}/${stem})
    if(NOT notices)
        debian_notices(notices ${real_path})
    endif()
    if(NOT notices)
        output_of(notices rpm --query --licensefiles --file ${real_path})
    endif()
    foreach(notice IN LISTS notices)
        if(EXISTS ${notice} AND NOT IS_DIRECTORY ${notice})
            cmake_path(GET notice FILENAME notice_name)
            file(MAKE_DIRECTORY ${NOTICES}/${stem})
            file(COPY_FILE ${notice} ${NOTICES}/${stem}/${notice_name})
        endif()
    endforeach()
    if(NOT EXISTS ${NOTICES}/${stem})
        message(WARNING "No conda, dpkg or rpm package has a notice for ${name}. The wheel works, but must not be published.")
    endif()
endforeach()

execute_process(
    COMMAND ${PYTHON} ${CMAKE_CURRENT_LIST_DIR}/rename_libraries.py ${copies}
            --needed-by ${FOLDER}/libeinloom.so ${FOLDER}/../bin/einloom
    COMMAND_ERROR_IS_FATAL ANY)
