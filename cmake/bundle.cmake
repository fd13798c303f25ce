# Part of the wheel's install step. Copies each library that LIBRARY needs, but the C library's own, to FOLDER. The
# notices of the system's package that it came from go to NOTICES.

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

file(GET_RUNTIME_DEPENDENCIES
    LIBRARIES ${LIBRARY}
    RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s)[.]so")
foreach(path IN LISTS needed)
    cmake_path(GET path FILENAME name)
    cmake_path(GET path STEM stem)
    file(COPY_FILE ${path} ${FOLDER}/${name})

    file(REAL_PATH ${path} real_path)
    debian_notices(notices ${real_path})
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
        message(WARNING "Neither dpkg nor rpm has a notice for ${name}. The wheel works, but must not be published.")
    endif()
endforeach()
