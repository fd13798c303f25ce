/* glibc has gettid from 2.30 on. For an older one, the build puts this before each file. Only a header of the kernel's
 * is included, since one of glibc's would fix the feature macros before Python.h can set them. */
#include <asm/unistd.h>

#define gettid() ((pid_t)syscall(__NR_gettid))
