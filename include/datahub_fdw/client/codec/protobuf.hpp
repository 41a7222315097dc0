// What the users of protozero share.
#pragma once

#include <string_view>

#define PROTOZERO_USE_VIEW std::string_view
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

// Case labels for pbf_reader::tag_and_type(). Reading a field as the wrong type would abort.
constexpr uint32_t bytes_field(uint32_t number)
{
    return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

constexpr uint32_t integer_field(uint32_t number)
{
    return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}

// Runs a parser, turning protozero's exceptions into BadReply.
template <class Parse>
void parse_protobuf(Parse parse)
{
    try {
        parse();
    } catch (const protozero::exception &error) {
        fail_reply("is not valid protobuf", std::string("protozero says: ") + error.what() + ".");
    }
}

} // namespace datahub::client
