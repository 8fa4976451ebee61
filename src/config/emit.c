#include "config/emit.h"

#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <ctype.h>
#include <string.h>
#include <yaml.h>

enum { ONE_LINE_BYTES_MAX = 64 };

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, yaml_scalar_style_t style)
{
    yaml_event_t event;
    return yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, -1, 1, 1, style) &&
           yaml_emitter_emit(emitter, &event);
}

/* Whether some reader of YAML, ours included, might not take it as text without quotes. */
static bool is_ambiguous(const char *text)
{
    static const char *const words[] = {"null", "true", "false", "yes", "no",
                                        "on",   "off",  "y",     "n"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return strstr(text, NO_BREAK_SPACE) ||
           (!isalpha((unsigned char)*text) && *text != '/' && *text != '_');
}

static bool emit_text(yaml_emitter_t *emitter, const char *text)
{
    return emit_scalar(emitter, text,
                       strchr(text, '\n')   ? YAML_LITERAL_SCALAR_STYLE
                       : is_ambiguous(text) ? YAML_SINGLE_QUOTED_SCALAR_STYLE
                                            : YAML_ANY_SCALAR_STYLE);
}

/* YAML 1.1 wants a point before an exponent, and a sign in it. */
static char *spell_literal(const json_t *value)
{
    AUTO_FREE char *text = json_to_text(value, 0);
    char *exponent = json_is_real(value) ? strchr(text, 'e') : NULL;
    if (!exponent)
        return xstrdup(text);
    *exponent = '\0';
    return xformat("%s%se%+03ld", text, strchr(text, '.') ? "" : ".0",
                   strtol(exponent + 1, NULL, 10));
}

static bool fits_one_line(const json_t *value)
{
    return json_dumpb(value, NULL, 0, JSON_COMPACT) <= ONE_LINE_BYTES_MAX;
}

static bool emit_value(yaml_emitter_t *emitter, const json_t *value, int depth);

static bool emit_list(yaml_emitter_t *emitter, const json_t *list, int depth)
{
    yaml_event_t event;
    yaml_sequence_style_t style =
        fits_one_line(list) ? YAML_FLOW_SEQUENCE_STYLE : YAML_BLOCK_SEQUENCE_STYLE;
    bool fine = yaml_sequence_start_event_initialize(&event, NULL, NULL, 1, style) &&
                yaml_emitter_emit(emitter, &event);
    JSON_EACH(item, list)
        fine = fine && emit_value(emitter, item, depth + 1);
    return fine && yaml_sequence_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static bool emit_map(yaml_emitter_t *emitter, const json_t *map, int depth)
{
    yaml_event_t event;
    yaml_mapping_style_t style =
        depth > 1 && fits_one_line(map) ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE;
    bool fine = yaml_mapping_start_event_initialize(&event, NULL, NULL, 1, style) &&
                yaml_emitter_emit(emitter, &event);
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)map, key, member)
        fine = fine && emit_text(emitter, key) && emit_value(emitter, member, depth + 1);
    return fine && yaml_mapping_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static bool emit_value(yaml_emitter_t *emitter, const json_t *value, int depth)
{
    if (json_is_object(value))
        return emit_map(emitter, value, depth);
    if (json_is_array(value))
        return emit_list(emitter, value, depth);
    if (json_is_string(value))
        return emit_text(emitter, json_string_value(value));
    AUTO_FREE char *literal = spell_literal(value);
    return emit_scalar(emitter, literal, YAML_PLAIN_SCALAR_STYLE);
}

int emit_yaml(FILE *out, const json_t *value, struct error *err)
{
    yaml_emitter_t emitter;
    if (!yaml_emitter_initialize(&emitter))
        return error_set(err, "out of memory");
    yaml_emitter_set_output_file(&emitter, out);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);

    yaml_event_t event;
    bool fine = yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
                yaml_emitter_emit(&emitter, &event) &&
                yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
                yaml_emitter_emit(&emitter, &event) && emit_value(&emitter, value, 0) &&
                yaml_document_end_event_initialize(&event, 1) &&
                yaml_emitter_emit(&emitter, &event);
    if (!fine)
        error_set(err, "cannot write YAML: %s", emitter.problem ? emitter.problem : "bad text");
    yaml_emitter_delete(&emitter);
    return fine ? 0 : -1;
}
