// From a member of a JSON message to the Datum of one column.
#pragma once

#include "datahub_fdw/sync/convert/member_options.hpp"

namespace datahub::sync {

// Trivially copyable. What it caches lives in the memory context that was current when it was
// made. The caller keeps that context and the Member alive.
class MemberReader {
public:
    // A member that cannot be read as the type is an error only once it has a value.
    MemberReader(const Member &member, const MemberOptions &options, Oid type, int32 typmod);

    // Call it inside pg::call. Allocates in CurrentMemoryContext, and fails by ereport, with an
    // error of class 22 for a value that does not fit. Applies the typmod, and checks a domain's
    // constraints, even for NULL. An unchanged value reads as NULL.
    Datum read(const client::Cell &cell, bool *isnull) const;

    // Warns of each value that the conversion changes, since two rows may then become one.
    void watch_as_key() const;

    struct State;

private:
    State *state_;
};

// The type of a column that is created for the member. It is wide, so that it seldom has to change.
Oid column_type_for(const Member &member, const client::Cell &first_value);

// An object of the image's decoded values, without the unchanged ones. Call it inside pg::call.
Datum image_as_jsonb(const SourceTable &table, Image image, const MemberOptions &options);

} // namespace datahub::sync
