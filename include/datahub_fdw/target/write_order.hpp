// The law of replay: steps become as few sets of rows as will leave the target as if each step had
// run alone, in order.
#pragma once

#include "datahub_fdw/target/target_writer.hpp"

namespace datahub::sync {

void write_steps(std::span<const Step> steps, WritePolicy &policy, TargetWriter &writer);

} // namespace datahub::sync
