#include "datahub_fdw/replay/stored_key.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
}

namespace datahub::sync {
namespace {

// FNV-1a. PostgreSQL's own hashes can differ on the machine that restores a dump.
class Hash {
public:
    void add(std::string_view bytes)
    {
        for (const char byte : bytes)
            add_word(static_cast<unsigned char>(byte));
        add_word(bytes.size());
    }
    void add_word(uint64 word) { value_ = (value_ ^ word) * 0x100000001b3; }
    int64 get() const { return static_cast<int64>(value_); }

private:
    uint64 value_ = 0xcbf29ce484222325;
};

bool is_integer(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

bool is_string(Oid type)
{
    return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

// One name for the types whose values have the same text and the same hash.
std::string family_of(Oid type)
{
    return is_integer(type)  ? "integer"
           : is_string(type) ? "text"
                             : pg::call([&] { return format_type_be_qualified(type); });
}

// In char(n), trailing spaces do not count.
std::string_view bytes_of(Datum value, int16 length)
{
    if (length > 0)
        return {DatumGetPointer(value), static_cast<size_t>(length)};
    const auto *detoasted = PG_DETOAST_DATUM_PACKED(value);
    const std::string_view bytes(VARDATA_ANY(detoasted), VARSIZE_ANY_EXHDR(detoasted));
    return bytes.substr(0, bytes.find_last_not_of(' ') + 1);
}

std::string to_text(Oid type, Datum value)
{
    return pg::call([&] {
        Oid function = InvalidOid;
        bool is_varlena = false;
        getTypeOutputInfo(type, &function, &is_varlena);
        return OidOutputFunctionCall(function, value);
    });
}

Datum from_text(Oid type, const std::string &text)
{
    return pg::call([&] {
        Oid function = InvalidOid;
        Oid parameter = InvalidOid;
        getTypeInputInfo(type, &function, &parameter);
        return OidInputFunctionCall(function, pstrdup(text.c_str()), parameter, -1);
    });
}

} // namespace

StoredKey::StoredKey(const TablePlan &plan)
{
    const Target &target = plan.target;
    Hash layout;
    layout.add(GetDatabaseEncodingName());
    const auto add_to_layout = [&](const Column &column) {
        layout.add(target.column_name(column.number));
        layout.add(family_of(column.type));
        layout.add_word(static_cast<uint64>(column.hashed));
    };
    for (const Target::KeyColumn &key : target.key()) {
        if (!plan.key_is_filled())
            break;
        Column &column =
            columns_.emplace_back(describe(target, key.number, key.less, key.collation));
        const Oid type = column.type;
        if (key.one_image &&
            (is_integer(type) || type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID))
            column.hashed = Hashed::Integer;
        else if (key.one_image && (is_string(type) || type == BYTEAOID || type == UUIDOID))
            column.hashed = Hashed::Bytes;
        else if (pg::call([&] { return get_opcode(key.equals); }) == F_NUMERIC_EQ)
            column.hashed = Hashed::Numeric;
        add_to_layout(column);
    }
    // Rows with one key cannot differ in a version that is part of it.
    if (const AttrNumber number = plan.version_column;
        number != InvalidAttrNumber && !target.is_key(number)) {
        version_ = describe(target, number, target.less_operator(number),
                            target.column(number)->attcollation);
        layout.add("version");
        add_to_layout(*version_);
    }
    layout_ = layout.get();
}

StoredKey::Column StoredKey::describe(const Target &target, AttrNumber number, Oid less,
                                      Oid collation)
{
    const Form_pg_attribute form = target.column(number);
    Column column{number, pg::call([&] { return getBaseType(form->atttypid); }), form->attlen,
                  form->attbyval};
    column.order.ssup_cxt = CurrentMemoryContext;
    column.order.ssup_collation = collation;
    pg::call([&] { PrepareSortSupportFromOrderingOp(less, &column.order); });
    return column;
}

int64 StoredKey::hash(const Row &row) const
{
    return pg::call([&] {
        Hash hash;
        for (const Column &column : columns_) {
            const Datum value = row.values[column.number - 1];
            if (column.hashed == Hashed::Integer)
                hash.add_word(column.length == sizeof(int64)   ? DatumGetInt64(value)
                              : column.length == sizeof(int32) ? DatumGetInt32(value)
                                                               : DatumGetInt16(value));
            else if (column.hashed == Hashed::Bytes)
                hash.add(bytes_of(value, column.length));
            else if (column.hashed == Hashed::Numeric)
                hash.add(numeric_normalize(DatumGetNumeric(value)));
        }
        return hash.get();
    });
}

StoredKey::Key StoredKey::copy(const Row &row) const
{
    return pg::call([&] {
        auto *key = static_cast<Datum *>(palloc(columns_.size() * sizeof(Datum)));
        for (size_t i = 0; i < columns_.size(); i++)
            key[i] = datumCopy(row.values[columns_[i].number - 1], columns_[i].by_value,
                               columns_[i].length);
        return key;
    });
}

std::vector<std::string> StoredKey::texts(const Row &row) const
{
    std::vector<std::string> texts;
    texts.reserve(columns_.size());
    for (const Column &column : columns_)
        texts.push_back(to_text(column.type, row.values[column.number - 1]));
    return texts;
}

StoredKey::Key StoredKey::parse(const std::vector<std::string> &texts) const
{
    auto *key =
        static_cast<Datum *>(pg::call([&] { return palloc(columns_.size() * sizeof(Datum)); }));
    for (size_t i = 0; i < columns_.size(); i++)
        key[i] = from_text(columns_[i].type, texts.at(i));
    return key;
}

int StoredKey::compare(Key a, Key b)
{
    return pg::call([&] {
        for (size_t i = 0; i < columns_.size(); i++)
            if (const int order = columns_[i].order.comparator(a[i], b[i], &columns_[i].order))
                return order;
        return 0;
    });
}

std::optional<Datum> StoredKey::copy_version(const Row &row) const
{
    if (!has_version(row))
        return std::nullopt;
    return pg::call([&] {
        return datumCopy(row.values[version_->number - 1], version_->by_value, version_->length);
    });
}

std::optional<std::string> StoredKey::version_text(const Row &row) const
{
    if (!has_version(row))
        return std::nullopt;
    return to_text(version_->type, row.values[version_->number - 1]);
}

Datum StoredKey::parse_version(const std::string &text) const
{
    return from_text(version_.value().type, text);
}

bool StoredKey::is_lower(Datum a, Datum b)
{
    SortSupportData &order = version_.value().order;
    return pg::call([&] { return order.comparator(a, b, &order); }) < 0;
}

} // namespace datahub::sync
