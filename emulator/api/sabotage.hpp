#pragma once

#include "api/call.hpp"

namespace datahub::emulator {

// Applies the faults that come before a request is carried out. True, or an ApiError, means that
// they have answered it.
bool intercept(Call &call);
// Applies those that come after.
void damage_reply(Call &call);

} // namespace datahub::emulator
