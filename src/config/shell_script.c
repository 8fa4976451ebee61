/* How a variable must be referred to depends on the quotes around it, so this follows sh's quoting
 * while it copies the command. */
#include "config/shell.h"

#include "config/buffer.h"
#include "config/template.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

enum context {
    WORDS,         /* outside quotes: at the top, or in ( ) or $( ) */
    BACKQUOTES,    /* the same, in ` ` */
    CASE,          /* the same, from case to esac, where ) ends a pattern */
    BRACES,        /* ${ } */
    QUOTED_BRACES, /* "${ }" */
    SINGLE_QUOTES,
    DOUBLE_QUOTES,
    ARITHMETIC, /* once for each open parenthesis of $(( )) */
    DOCUMENT,   /* the body of <<END */
    VERBATIM,   /* the body of <<'END' */
};

struct script {
    const char *command;
    const char *at;
    FILE *out;
    const json_t *values;
    json_t *env;
    json_t *numbers;       /* placeholder: its variable's number */
    json_t *documents;     /* the here-documents that are announced and not yet ended */
    size_t document_depth; /* the depth of the first one's body, while in it; else 0 */
    unsigned char *contexts;
    size_t depth;
};

static enum context context_of(const struct script *script)
{
    return script->contexts[script->depth];
}

static void copy(struct script *script, size_t length)
{
    fwrite(script->at, 1, length, script->out);
    script->at += length;
}

static bool copy_if(struct script *script, const char *text)
{
    bool found = strncmp(script->at, text, strlen(text)) == 0;
    if (found)
        copy(script, strlen(text));
    return found;
}

static void push(struct script *script, enum context context)
{
    script->contexts[++script->depth] = (unsigned char)context;
}

static bool enter(struct script *script, const char *opener, enum context context)
{
    bool found = copy_if(script, opener);
    if (found)
        push(script, context);
    return found;
}

static bool leave(struct script *script)
{
    static const char *const closers[VERBATIM + 1] = {
        [WORDS] = ")",         [BACKQUOTES] = "`",     [BRACES] = "}",     [QUOTED_BRACES] = "}",
        [SINGLE_QUOTES] = "'", [DOUBLE_QUOTES] = "\"", [ARITHMETIC] = ")",
    };
    const char *closer = closers[context_of(script)];
    bool found = script->depth > 0 && closer && copy_if(script, closer);
    script->depth -= found;
    return found;
}

static bool is_integer(const char *text)
{
    text += *text == '-';
    return *text && !text[strspn(text, "0123456789")];
}

/* The ? makes sh stop, rather than go on with nothing, under a wrapper that drops variables. */
static void refer(struct script *script, const struct placeholder *placeholder)
{
    json_t *number = json_object_get(script->numbers, placeholder->name);
    bool is_new = !number;
    if (is_new) {
        number = json_integer((json_int_t)json_object_size(script->numbers) + 1);
        json_object_set_new_nocheck(script->numbers, placeholder->name, number);
    }
    AUTO_FREE char *variable = xformat("DETTRAIN_VALUE_%d", (int)json_integer_value(number));
    if (is_new) {
        AUTO_FREE char *text = placeholder_text(placeholder, script->values);
        json_object_set_new(script->env, variable, json_string_nocheck(text));
    }

    enum context context = context_of(script);
    const char *value = json_text_at(script->env, variable);
    /* sh evaluates whatever a variable holds in $(( )). */
    if (context == ARITHMETIC && !is_integer(value))
        fputs("${DETTRAIN_VALUE_0?a value in arithmetic is not an integer}", script->out);
    else if (context == SINGLE_QUOTES)
        fprintf(script->out, "'\"${%s?}\"'", variable);
    else if (context == DOUBLE_QUOTES || context == ARITHMETIC || context == DOCUMENT)
        fprintf(script->out, "${%s?}", variable);
    else
        fprintf(script->out, "\"${%s?}\"", variable);
    script->at += placeholder->length;
}

/* Copies what follows <<, and notes the line that will end the body. */
static void announce_document(struct script *script)
{
    bool indented = copy_if(script, "-");
    copy(script, strspn(script->at, " \t"));
    struct buffer end;
    buffer_open(&end);
    bool verbatim = false;
    for (char quote = 0; *script->at && (quote || !strchr(" \t\n;&|<>()`", *script->at));) {
        char c = *script->at;
        bool quotes = quote ? c == quote : c == '"' || c == '\'';
        if (quotes)
            quote = (char)(quote ^ c);
        if (quotes || (c == '\\' && !quote))
            verbatim = true;
        else
            fputc(c, end.stream);
        copy(script, 1);
    }
    json_array_append_new(script->documents, json_pack("{s:o, s:b, s:b}", "end", buffer_close(&end),
                                                       "verbatim", verbatim, "indented", indented));
}

/* Called at the start of a line that may begin or end the body of a here-document. */
static void follow_documents(struct script *script)
{
    for (const json_t *document; (document = json_array_get(script->documents, 0));) {
        if (!script->document_depth) {
            push(script, json_true_at(document, "verbatim") ? VERBATIM : DOCUMENT);
            script->document_depth = script->depth;
        }
        const char *line = script->at;
        line += json_true_at(document, "indented") ? strspn(line, "\t") : 0;
        size_t length = strcspn(line, "\n");
        const char *end = json_text_at(document, "end");
        if (strncmp(line, end, length) != 0 || end[length])
            return;
        copy(script, (size_t)(line - script->at) + length + (line[length] == '\n'));
        script->depth = script->document_depth - 1;
        script->document_depth = 0;
        json_array_remove(script->documents, 0);
    }
}

static bool copy_escape(struct script *script)
{
    if (*script->at != '\\')
        return false;
    struct placeholder placeholder;
    if (!placeholder_at(script->command, script->at + 1, &placeholder)) {
        copy(script, script->at[1] ? 2 : 1);
        return true;
    }
    /* It must not escape the reference. Outside quotes, it only asked for literal text. */
    enum context context = context_of(script);
    if (context == DOUBLE_QUOTES || context == QUOTED_BRACES || context == DOCUMENT)
        fputs("\\\\", script->out);
    script->at++;
    return true;
}

static bool enter_expansion(struct script *script, bool quoted)
{
    if (enter(script, "$((", ARITHMETIC)) {
        push(script, ARITHMETIC);
        return true;
    }
    return copy_if(script, "$$") || enter(script, "$(", WORDS) || enter(script, "`", BACKQUOTES) ||
           enter(script, "${", quoted ? QUOTED_BRACES : BRACES);
}

static bool enter_quotes(struct script *script)
{
    return enter(script, "'", SINGLE_QUOTES) || enter(script, "\"", DOUBLE_QUOTES);
}

/* Copies `word` if it stands here whole, at the start of a command. */
static bool copy_reserved(struct script *script, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(script->at, word, length) != 0 || !strchr(" \t\n;&|)`", script->at[length]))
        return false;
    const char *start = script->at;
    while (start > script->command && strchr(" \t", start[-1]))
        start--;
    return (start == script->command || strchr("\n;&|()`", start[-1])) && copy_if(script, word);
}

/* What has a meaning only between commands and words. */
static bool copy_operator(struct script *script, bool starts_word)
{
    if (starts_word && *script->at == '#') {
        copy(script, strcspn(script->at, context_of(script) == BACKQUOTES ? "\n`" : "\n"));
    } else if (copy_if(script, "<<")) {
        if (!copy_if(script, "<"))
            announce_document(script);
    } else if (copy_if(script, "\n")) {
        follow_documents(script);
    } else if (copy_reserved(script, "case")) {
        push(script, CASE);
    } else if (context_of(script) == CASE && copy_reserved(script, "esac")) {
        script->depth--;
    } else {
        return enter(script, "(", WORDS);
    }
    return true;
}

/* Copies the syntax at the current place, if there is any. */
static bool copy_syntax(struct script *script, bool starts_word)
{
    enum context context = context_of(script);
    if (leave(script))
        return true;
    if (context >= DOCUMENT && copy_if(script, "\n")) {
        follow_documents(script);
        return true;
    }
    if (context == SINGLE_QUOTES || context == VERBATIM)
        return false;
    bool quoted = context == DOUBLE_QUOTES || context == QUOTED_BRACES || context == DOCUMENT;
    if (copy_escape(script) || enter_expansion(script, quoted))
        return true;
    if (context == ARITHMETIC)
        return enter(script, "(", ARITHMETIC);
    if (quoted)
        return context == QUOTED_BRACES && enter(script, "\"", DOUBLE_QUOTES);
    return enter_quotes(script) || (context != BRACES && copy_operator(script, starts_word));
}

static int copy_command(struct script *script, struct error *err)
{
    for (bool starts_word = true; *script->at;) {
        const char *start = script->at;
        if (script->depth == 0 && strncmp(start, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
            return error_set(err, "holds a no-break space (U+00A0), which does not separate words; "
                                  "replace it with a space, or put quotes around it");
        struct placeholder placeholder;
        if (!placeholder_at(script->command, start, &placeholder)) {
            if (!copy_syntax(script, starts_word))
                copy(script, 1);
        } else if (context_of(script) != VERBATIM) {
            refer(script, &placeholder);
        } else {
            return error_set(err,
                             "uses {{%s}} in a here-document that sh does not expand; take the "
                             "quotes off its end marker, or pass the value as an argument",
                             placeholder.name);
        }
        if (*start != '\\')
            starts_word = strchr(" \t\n;&|(", script->at[-1]);
        else if (start[1] != '\n')
            starts_word = false;
    }
    return 0;
}

json_t *shell_script(const char *command, const json_t *values, json_t *env, struct error *err)
{
    struct buffer out;
    buffer_open(&out);
    json_auto_t *numbers = json_object();
    json_auto_t *documents = json_array();
    AUTO_FREE unsigned char *contexts = xcalloc(strlen(command) + 1, 1);
    struct script script = {.command = command,
                            .at = command,
                            .out = out.stream,
                            .values = values,
                            .env = env,
                            .numbers = numbers,
                            .documents = documents,
                            .contexts = contexts};
    int result = copy_command(&script, err);
    json_auto_t *text = buffer_close(&out);
    return result < 0 ? NULL : json_incref(text);
}
