#include "datahub_fdw/pg/memory.hpp"

extern "C" {
#include "utils/memutils.h"
}

namespace datahub::pg {

ScratchMemory::ScratchMemory()
    : context_(call([] {
          return AllocSetContextCreateInternal(CurrentMemoryContext, "datahub_fdw scratch",
                                               ALLOCSET_DEFAULT_SIZES);
      }))
{
}

ScratchMemory::~ScratchMemory()
{
    if (std::uncaught_exceptions() == exceptions_)
        MemoryContextDelete(context_);
}

void ScratchMemory::reset()
{
    MemoryContextReset(context_);
}

} // namespace datahub::pg
