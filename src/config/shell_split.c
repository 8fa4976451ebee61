#include "config/shell.h"

#include "config/buffer.h"
#include "config/template.h"
#include "config/words.h"
#include "util/alloc.h"

#include <string.h>

/* What dash or bash would not look up as a program. `true` and `false` are the same either way. */
static const char shell_words[] =
    ". : alias bg bind break builtin caller case cd chdir command compgen complete compopt "
    "continue coproc declare dirs disown do done echo elif else enable esac eval exec exit export "
    "fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd "
    "printf pushd pwd read readarray readonly return select set shift shopt source suspend test "
    "then time times trap type typeset ulimit umask unalias unset until wait while";

static bool needs_shell(char c, char quote)
{
    if (quote)
        return quote == '"' && (c == '$' || c == '`');
    return strchr("$`|&;<>()*?[]{}~!", c);
}

/* Copies the word at `at` without its quotes, and returns its end; NULL if it needs a shell. */
static const char *copy_word(const char *command, const char *at, const json_t *values, FILE *word)
{
    char quote = 0;
    while (*at && (quote || !strchr(" \t\n", *at))) {
        struct placeholder placeholder;
        if (placeholder_at(command, at, &placeholder)) {
            AUTO_FREE char *value = placeholder_text(&placeholder, values);
            fputs(value, word);
            at += placeholder.length;
        } else if (quote ? *at == quote : *at == '"' || *at == '\'') {
            quote = (char)(quote ^ *at++);
        } else if (*at == '\\' && (!quote || (quote == '"' && strchr("$`\"\\\n", at[1])))) {
            if (!at[1] || at[1] == '{')
                return NULL;
            if (at[1] != '\n')
                fputc(at[1], word);
            at += 2;
        } else if (needs_shell(*at, quote)) {
            return NULL;
        } else {
            fputc(*at++, word);
        }
    }
    return quote ? NULL : at;
}

static const char *skip_blanks(const char *at)
{
    while (*at == ' ' || *at == '\t' || (at[0] == '\\' && at[1] == '\n'))
        at += *at == '\\' ? 2 : 1;
    return at;
}

json_t *shell_split(const char *command, const json_t *values)
{
    json_auto_t *argv = json_array();
    const char *at = skip_blanks(command + strspn(command, " \t\n"));
    while (*at && *at != '\n' && *at != '#') {
        struct buffer word;
        buffer_open(&word);
        at = copy_word(command, at, values, word.stream);
        json_array_append_new(argv, buffer_close(&word));
        if (!at)
            return NULL;
        at = skip_blanks(at);
    }
    const char *program = json_string_value(json_array_get(argv, 0));
    if (at[strspn(at, " \t\n")] || !program || strpbrk(program, "=%") ||
        words_have(shell_words, program))
        return NULL;
    return json_incref(argv);
}
