#include "config/program.h"

#include "config/command.h"
#include "util/json.h"

#include <string.h>

static json_t *resolve_role(const struct key *key, const struct field *role, struct error *err)
{
    if (!json_is_object(role->value))
        return field_expect(role, err, "a map of name, command and slots");
    if (field_check_keys(role, "name command slots", err) < 0)
        return NULL;
    struct field name = field_member(role, "name");
    struct field command = field_member(role, "command");
    struct field slots = field_member(role, "slots");
    json_auto_t *checked_name = kind_name(key, &name, err);
    json_auto_t *checked_command = checked_name ? kind_command(key, &command, err) : NULL;
    if (!checked_command)
        return NULL;
    return json_pack("{sO sO so}", "name", checked_name, "command", checked_command, "slots",
                     field_is_set(&slots) ? kind_integer(key, &slots, err) : json_null());
}

json_t *kind_roles(const struct key *key, const struct field *field, struct error *err)
{
    if (json_array_size(field->value) == 0)
        return field_expect(field, err, "a list of {name, command, slots}");
    json_auto_t *roles = json_array();
    json_auto_t *names = json_object();
    int open_ended = 0;
    int64_t slots = 0;
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        json_t *role = resolve_role(key, &item, err);
        if (json_array_append_new(roles, role) < 0)
            return NULL;
        if (json_object_get(names, json_text_at(role, "name")))
            return field_refuse(&item, err, "has the name of an earlier role");
        json_object_set(names, json_text_at(role, "name"), json_true());
        if ((open_ended += !json_at(role, "slots")) > 1)
            return field_refuse(&item, err, "needs slots; only one role can take the rest");
        if ((slots += json_int_at(role, "slots")) > key->max)
            return field_refuse(field, err, "need more than %lld slots", (long long)key->max);
    }
    return json_incref(roles);
}

json_t *kind_resume(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_object(field->value)) {
        const char *text = field_text(field);
        return text && strcmp(text, "self") == 0
                   ? json_string(text)
                   : field_expect(field, err, "self, or {from: GLOB, args: [...]}");
    }
    if (field_check_keys(field, "from args", err) < 0)
        return NULL;
    struct field from = field_member(field, "from");
    struct field args = field_member(field, "args");
    json_auto_t *pattern = kind_name(key, &from, err);
    if (!pattern)
        return NULL;
    return json_pack("{sO so}", "from", pattern, "args",
                     field_is_set(&args) ? kind_argv(key, &args, err) : json_array());
}

int program_role_slots(const json_t *config)
{
    int slots = 0;
    JSON_EACH(role, json_at(config, "roles")) {
        if (!json_at(role, "slots"))
            return 0;
        slots += json_int_at(role, "slots");
    }
    return slots;
}

struct role command_role(const struct experiment *experiment, int rank, int size)
{
    const json_t *roles = json_at(experiment->config, "roles");
    struct role role = {"default", json_at(experiment->config, "command"), 0, size};
    int rest = size;
    JSON_EACH(listed, roles)
        rest -= json_int_at(listed, "slots");
    int first = 0;
    JSON_EACH(listed, roles) {
        int count = json_at(listed, "slots") ? json_int_at(listed, "slots") : rest;
        if (first <= rank)
            role = (struct role){json_text_at(listed, "name"), json_at(listed, "command"), first,
                                 count};
        first += count;
    }
    return role;
}

int command_least_slots(const struct experiment *experiment)
{
    int slots = 0;
    JSON_EACH(role, json_at(experiment->config, "roles"))
        slots += json_at(role, "slots") ? json_int_at(role, "slots") : 1;
    return slots ? slots : 1;
}

int program_check(const struct field *root, const json_t *config, struct error *err)
{
    struct field command = field_member(root, "command");
    struct field roles = field_member(root, "roles");
    int asked = json_int_at(config, "resources.slots_per_trial");
    int needed = program_role_slots(config);
    int least = json_int_at(config, "resources.min_slots");
    struct field resources = field_member(root, "resources");
    struct field min_slots = field_member(&resources, "min_slots");
    if (field_is_set(&roles) && field_is_set(&command))
        field_refuse(&roles, err, "stands instead of command; give one of them");
    else if (!field_is_set(&roles) && !field_is_set(&command))
        field_expect(&command, err, "what each worker runs, such as: python train.py");
    else if (asked && needed && asked != needed)
        field_refuse(&roles, err, "have %d slots in all, but resources.slots_per_trial is %d",
                     needed, asked);
    else if (least && field_is_set(&roles))
        field_refuse(&min_slots, err, "cannot be used with roles");
    else if (asked && least > asked)
        field_refuse(&min_slots, err, "is more than resources.slots_per_trial");
    else
        return 0;
    return -1;
}
