/* The keys that say more about the program than `command` does: `roles` and `resume`. */
#ifndef CONFIG_PROGRAM_H
#define CONFIG_PROGRAM_H

#include "config/kinds.h"

kind_resolver kind_roles;
kind_resolver kind_resume;

/* The slots that the roles need together; 0 if there are none, or one of them takes the rest. */
int program_role_slots(const json_t *config);

/* Checks these keys against the others. */
int program_check(const struct field *root, const json_t *config, struct error *err);

#endif
