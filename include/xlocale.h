// A PostgreSQL 18 built on glibc before 2.26, as conda-forge's is, includes this header from c.h.
// Later glibc has moved its contents to locale.h.
#if __has_include_next(<xlocale.h>)
#include_next <xlocale.h>
#else
#include <locale.h>
#endif
