#include "config/parse.h"

#include "config/node.h"
#include "config/scalar.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <string.h>
#include <sys/param.h>
#include <yaml.h>

#define BRACES_ADVICE "put quotes around a value that holds {{name}}"

/* How much has been read, with aliases expanded. */
struct extent {
    json_int_t values, bytes;
    int depth;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *text;
    size_t size;
    json_t *source;
    bool has_lines;
    json_t *anchors; /* name: [node, values, bytes, height] */
    struct extent extent;
    struct error *err;
};

static size_t current_line(const struct reader *reader)
{
    return reader->has_lines ? reader->event.start_mark.line + 1 : 0;
}

static int fail_at(const struct reader *reader, size_t line, const char *problem)
{
    const char *source = json_string_value(reader->source);
    if (reader->has_lines)
        return error_set(reader->err, "%s:%zu: %s", source, line, problem);
    return error_set(reader->err, "%s: %s", source, problem);
}

static int fail(const struct reader *reader, const char *problem)
{
    return fail_at(reader, current_line(reader), problem);
}

static bool line_holds(const struct reader *reader, size_t line, const char *part)
{
    const char *end = reader->text + reader->size;
    for (const char *at = reader->text; at < end; at++) {
        line -= *at == '\n';
        if (line == 1 && strncmp(at, part, strlen(part)) == 0)
            return true;
    }
    return false;
}

static int fail_to_decode(const struct reader *reader)
{
    size_t line = 1;
    for (size_t i = 0; i < MIN(reader->parser.problem_offset, reader->size); i++)
        line += reader->text[i] == '\n';
    AUTO_FREE char *problem = xformat("not UTF-8 text (%s)", reader->parser.problem);
    return fail_at(reader, line, problem);
}

static int fail_to_parse(const struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    if (parser->error == YAML_READER_ERROR)
        return fail_to_decode(reader);
    size_t line = parser->problem_mark.line + 1;
    AUTO_FREE char *problem =
        xformat("not valid YAML: %s", parser->problem ? parser->problem : "out of memory");
    if (parser->context)
        xappend(&problem, " %s", parser->context);
    if (parser->context && parser->context_mark.line + 1 != line && reader->has_lines)
        xappend(&problem, " that starts on line %zu", parser->context_mark.line + 1);

    if (line_holds(reader, line, "\t"))
        xappend(&problem, "; indent with spaces, not tabs");
    else if (line_holds(reader, line, NO_BREAK_SPACE))
        xappend(&problem, "; replace the no-break space (U+00A0) with a space");
    else if (strstr(problem, "mapping values are not allowed"))
        xappend(&problem, "; check the indentation, and put quotes around a value that holds ': '");
    else if (line_holds(reader, line, "```"))
        xappend(&problem, "; remove the Markdown fence");
    else if (line_holds(reader, line, "{{"))
        xappend(&problem, "; " BRACES_ADVICE);
    return fail_at(reader, line, problem);
}

static int advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    return yaml_parser_parse(&reader->parser, &reader->event) ? 0 : fail_to_parse(reader);
}

static int grow(struct reader *reader, struct extent more)
{
    struct extent *extent = &reader->extent;
    extent->values += more.values;
    extent->bytes += more.bytes;
    extent->depth = MAX(extent->depth, more.depth);
    AUTO_FREE char *problem = NULL;
    if (extent->depth > PARSE_DEPTH_MAX)
        problem = xformat("nested more than %d levels deep", PARSE_DEPTH_MAX);
    else if (extent->values > PARSE_VALUES_MAX)
        problem = xformat("more than %d keys and values, with aliases expanded", PARSE_VALUES_MAX);
    else if (extent->bytes > PARSE_TEXT_BYTES_MAX)
        problem =
            xformat("more than %d MiB of text, with aliases expanded", PARSE_TEXT_BYTES_MAX >> 20);
    return problem ? fail(reader, problem) : 0;
}

static const char *tag_of(const json_t *value)
{
    static const char *const tags[] = {
        [JSON_OBJECT] = YAML_MAP_TAG,  [JSON_ARRAY] = YAML_SEQ_TAG,  [JSON_STRING] = YAML_STR_TAG,
        [JSON_INTEGER] = YAML_INT_TAG, [JSON_REAL] = YAML_FLOAT_TAG, [JSON_TRUE] = YAML_BOOL_TAG,
        [JSON_FALSE] = YAML_BOOL_TAG,  [JSON_NULL] = YAML_NULL_TAG,
    };
    return tags[json_typeof(value)];
}

static bool tag_is(const yaml_char_t *tag, const char *name)
{
    return tag && strcmp((const char *)tag, name) == 0;
}

/* Steals `value`. */
static json_t *tagged_node(struct reader *reader, json_t *value, const yaml_char_t *tag,
                           const char *typed)
{
    if (!tag || tag_is(tag, "!") || tag_is(tag, tag_of(value)))
        return node_create(value, reader->source, current_line(reader), typed);
    json_decref(value);
    fail(reader, "a tag that is unknown or does not fit its value; put quotes around a value that "
                 "starts with !");
    return NULL;
}

/* Text copied from a web page has these where YAML needs spaces, and would be misread in silence.
 */
static bool has_false_space(const char *text)
{
    for (const char *at = text; (at = strstr(at, NO_BREAK_SPACE)); at++)
        if (at == text || at[-1] == ':' || strchr("#", at[strlen(NO_BREAK_SPACE)]) ||
            (at == text + 1 && *text == '-'))
            return true;
    return false;
}

static json_t *read_scalar(struct reader *reader)
{
    const char *text = (const char *)reader->event.data.scalar.value;
    const yaml_char_t *tag = reader->event.data.scalar.tag;
    size_t length = reader->event.data.scalar.length;
    if (strlen(text) != length) {
        fail(reader, "text cannot hold a NUL character");
        return NULL;
    }
    if (grow(reader, (struct extent){.bytes = (json_int_t)length}) < 0)
        return NULL;

    bool plain = reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (plain && has_false_space(text)) {
        fail(reader, "replace the no-break space (U+00A0) with a space, or put quotes around it");
        return NULL;
    }
    bool is_text = tag ? tag_is(tag, "!") || tag_is(tag, YAML_STR_TAG) : !plain;
    json_auto_t *value = is_text ? NULL : scalar_resolve(text);
    if (!value)
        return tagged_node(reader, json_string_nocheck(text), tag, NULL);
    if (json_is_integer(value) && tag_is(tag, YAML_FLOAT_TAG))
        return tagged_node(reader, json_real(json_number_value(value)), tag, text);
    return tagged_node(reader, json_incref(value), tag, text);
}

static json_t *read_node(struct reader *reader, int depth);

static json_t *read_list(struct reader *reader, int depth)
{
    json_auto_t *list =
        tagged_node(reader, json_array(), reader->event.data.sequence_start.tag, NULL);
    while (list && advance(reader) == 0) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return json_incref(list);
        json_t *item = read_node(reader, depth + 1);
        if (!item)
            break;
        node_append(list, item);
    }
    return NULL;
}

/* Adds what `map` lacks from `base`, a map or a list of maps. */
static int merge(const struct reader *reader, json_t *map, json_t *base)
{
    json_auto_t *bases =
        json_is_array(node_value(base)) ? json_incref(node_children(base)) : json_pack("[O]", base);
    JSON_EACH(each, bases) {
        if (!json_is_object(node_value(each)))
            return fail_at(reader, node_line(base), "<< needs a map or a list of maps");
        const char *key;
        json_t *child;
        json_object_foreach(node_children(each), key, child) {
            if (!json_object_get(node_value(map), key))
                node_put(map, key, json_incref(child));
        }
    }
    return 0;
}

/* A member counts as written on the line of its key. The value of << goes to *base. */
static int read_member(struct reader *reader, json_t *map, json_t **base, int depth)
{
    bool plain = reader->event.type == YAML_SCALAR_EVENT &&
                 reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    json_auto_t *key = read_node(reader, depth + 1);
    if (!key)
        return -1;
    const char *name = node_typed(key) ? node_typed(key) : json_string_value(node_value(key));
    if (!name)
        return fail_at(reader, node_line(key), "a key cannot be a map or a list; " BRACES_ADVICE);

    bool merges = plain && strcmp(name, "<<") == 0;
    const json_t *earlier = merges ? *base : json_object_get(node_children(map), name);
    if (earlier) {
        AUTO_FREE char *problem =
            xformat("the key %.*s is repeated", (int)strcspn(name, "="), name);
        if (reader->has_lines)
            xappend(&problem, "; it is first on line %zu", node_line(earlier));
        return fail_at(reader, node_line(key), problem);
    }

    json_auto_t *value = advance(reader) < 0 ? NULL : read_node(reader, depth + 1);
    if (!value)
        return -1;
    json_t *member = node_moved(value, node_line(key));
    if (merges)
        *base = member;
    else
        node_put(map, name, member);
    return 0;
}

static json_t *read_map(struct reader *reader, int depth)
{
    json_auto_t *map =
        tagged_node(reader, json_object(), reader->event.data.mapping_start.tag, NULL);
    json_auto_t *base = NULL;
    while (map && advance(reader) == 0) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return base && merge(reader, map, base) < 0 ? NULL : json_incref(map);
        if (read_member(reader, map, &base, depth) < 0)
            break;
    }
    return NULL;
}

static json_t *read_alias(struct reader *reader, int depth)
{
    json_t *anchor =
        json_object_get(reader->anchors, (const char *)reader->event.data.alias.anchor);
    json_t *node;
    struct extent more;
    if (json_unpack(anchor, "[o I I i]", &node, &more.values, &more.bytes, &more.depth) < 0) {
        fail(reader, "an alias needs a finished &anchor of its name above it; put quotes around a "
                     "value that starts with *");
        return NULL;
    }
    more.depth += depth;
    return grow(reader, more) < 0 ? NULL : node_moved(node, current_line(reader));
}

static char *copy_anchor(const yaml_event_t *event)
{
    const yaml_char_t *anchor = event->data.scalar.anchor;
    if (event->type == YAML_SEQUENCE_START_EVENT)
        anchor = event->data.sequence_start.anchor;
    else if (event->type == YAML_MAPPING_START_EVENT)
        anchor = event->data.mapping_start.anchor;
    return anchor ? xstrdup((const char *)anchor) : NULL;
}

/* Reads the value that starts with the current event, up to and including its last event. */
static json_t *read_node(struct reader *reader, int depth)
{
    yaml_event_type_t type = reader->event.type;
    if (type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth);

    struct extent *extent = &reader->extent;
    struct extent before = *extent;
    extent->depth = 0;
    if (grow(reader, (struct extent){.values = 1, .depth = depth}) < 0)
        return NULL;
    AUTO_FREE char *anchor = copy_anchor(&reader->event);
    json_t *node = type == YAML_SCALAR_EVENT           ? read_scalar(reader)
                   : type == YAML_SEQUENCE_START_EVENT ? read_list(reader, depth)
                                                       : read_map(reader, depth);
    if (node && anchor)
        json_object_set_new(reader->anchors, anchor,
                            json_pack("[O I I i]", node, extent->values - before.values,
                                      extent->bytes - before.bytes, extent->depth - depth));
    extent->depth = MAX(extent->depth, before.depth);
    return node;
}

/* Empty documents, such as a stray --- makes, do not count. */
static json_t *read_stream(struct reader *reader)
{
    json_auto_t *root = node_create(json_null(), reader->source, 0, NULL);
    while (advance(reader) == 0) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return json_incref(root);
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        size_t line = current_line(reader);
        json_auto_t *document = advance(reader) < 0 ? NULL : read_node(reader, 0);
        if (!document)
            break;
        if (json_is_null(node_value(document)))
            continue;
        if (!json_is_null(node_value(root))) {
            fail_at(reader, line, "a second document starts here; there may be only one");
            break;
        }
        json_decref(root);
        root = json_incref(document);
    }
    return NULL;
}

static json_t *parse(struct reader *reader)
{
    if (!yaml_parser_initialize(&reader->parser)) {
        fail_to_parse(reader);
        return NULL;
    }
    yaml_parser_set_input_string(&reader->parser, (const yaml_char_t *)reader->text, reader->size);
    reader->anchors = json_object();
    json_t *root = read_stream(reader);
    json_decref(reader->anchors);
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    return root;
}

json_t *parse_file(const char *path, struct error *err)
{
    size_t size;
    AUTO_FREE char *text = file_read(path, PARSE_FILE_BYTES_MAX, &size, err);
    if (!text) {
        if (errno == EFBIG)
            error_set(err, "%s: larger than %d MiB, the limit for a config", path,
                      PARSE_FILE_BYTES_MAX >> 20);
        return NULL;
    }
    json_auto_t *source = json_string_nocheck(path);
    return parse(&(struct reader){
        .text = text, .size = size, .source = source, .has_lines = true, .err = err});
}

json_t *parse_option(const char *text, json_t *source, struct error *err)
{
    return parse(
        &(struct reader){.text = text, .size = strlen(text), .source = source, .err = err});
}
