/* Has Open MPI carry our variables to other hosts. It is asked through parameters in the
 * environment and never by -x, so that a script may start mpirun, every program of an MPMD command
 * is covered, and other launchers see nothing that they would refuse. */
#include "run/forward.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run/lookout.h"
#include "run/text.h"

/* Open MPI 4 has two lists of variables to forward, and refuses a job that uses both. */
#define USERS_LIST "mca_base_env_list"
#define DELIMITER USERS_LIST "_delimiter"
#define FILES_LIST USERS_LIST "_internal" /* the -x lines of files. It may be combined with -x. */

/* Open MPI 5 forwards what fits these patterns, whatever else it is told. */
#define PATTERNS "PMIX_MCA_pmdl_ompi_include_envars"
#define DEFAULT_PATTERNS "OMPI_*,OPAL_*"

enum {
    INQUIRY_SECONDS = 10
};

/* What mpirun would go by without us. Each is NULL if it is not set. */
typedef struct parameters {
    char *users_list;
    char *delimiter;
    char *files_list;
} parameters;

/* ---- The arguments ---- */

/* mpirun takes its long options with one dash or two. */
static bool is_option(const char *word, const char *name)
{
    return word[0] == '-' && strcmp(word + (word[1] == '-' ? 2 : 1), name) == 0;
}

/* The next value that `--mca NAME VALUE` gives after *from, or NULL. */
static char **find_parameter(char **from, const char *name)
{
    for (char **word = from; word[0] != NULL && word[1] != NULL && word[2] != NULL; word++) {
        if ((is_option(*word, "mca") || is_option(*word, "gmca")) && strcmp(word[1], name) == 0) {
            return &word[2];
        }
    }
    return NULL;
}

/* ---- Open MPI's own files ---- */

_Noreturn static void become_ompi_info(char **command, int output)
{
    for (char **word = command + 1; *word != NULL; word++) {
        if (is_option(word[-1], "tune")) {
            set_variable("OMPI_MCA_mca_base_envar_file_prefix", "%s", *word);
        }
    }
    /* With no components to load, it answers in milliseconds and touches no device. */
    set_variable("OMPI_MCA_mca_base_component_path", "/dev/null");
    dup2(output, STDOUT_FILENO);
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(INQUIRY_SECONDS); /* it outlives exec */

    char *arguments[] = {"ompi_info", "--parsable", "--internal", "--level", "9",
                         "--param",   "mca",        "base",       NULL};
    const char *slash = strrchr(command[0], '/');
    if (slash != NULL) {
        execv(format_text("%.*s/ompi_info", (int)(slash - command[0]), command[0]), arguments);
    }
    execvp(arguments[0], arguments);
    _exit(EXIT_FAILURE);
}

#define ROW_OF(name) "mca:mca:base:param:" name ":value:"

/* ompi_info puts quotes round a value that has a colon. */
static void read_row(const char *line, const char *row, char **value)
{
    if (*value != NULL || !starts_with(line, row)) {
        return;
    }
    const char *text = line + strlen(row);
    int length = (int)strcspn(text, "\n");
    bool is_quoted = text[0] == '"' && strchr(text, ':') != NULL;
    if (length > 0) {
        *value = format_text("%.*s", length - 2 * is_quoted, text + is_quoted);
    }
}

/* Fills what is still NULL. Only Open MPI knows where its files of parameters are. */
static void ask_ompi_info(char **command, parameters *found)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return;
    }
    pid_t pid = fork();
    if (pid == 0) {
        become_ompi_info(command, ends[1]);
    }
    close(ends[1]);
    FILE *answer = fdopen(ends[0], "r");
    char *line = NULL;
    for (size_t capacity = 0; answer != NULL && getline(&line, &capacity, answer) > 0;) {
        read_row(line, ROW_OF(USERS_LIST), &found->users_list);
        read_row(line, ROW_OF(DELIMITER), &found->delimiter);
        read_row(line, ROW_OF(FILES_LIST), &found->files_list);
    }
    free(line);
    if (answer != NULL) {
        fclose(answer);
    } else {
        close(ends[0]);
    }
    if (pid > 0) {
        waitpid(pid, NULL, 0);
    }
}

static char *copy(const char *text)
{
    return text != NULL ? format_text("%s", text) : NULL;
}

static parameters find_parameters(char **command)
{
    char **delimiter = find_parameter(command, DELIMITER);
    parameters found = {
        .users_list = copy(getenv("OMPI_MCA_" USERS_LIST)),
        .delimiter = copy(delimiter != NULL ? *delimiter : getenv("OMPI_MCA_" DELIMITER)),
        .files_list = copy(getenv("OMPI_MCA_" FILES_LIST)),
    };
    ask_ompi_info(command, &found);
    return found;
}

/* ---- The lists ---- */

/* A bare name lets a script change the value before it starts mpirun. But Open MPI 4 then
 * mistakes a value that has "=" for an assignment, so such a one is spelt out. */
static void add_variable(char **list, char delimiter, const char *assignment)
{
    int length = (int)strcspn(assignment, "=");
    if (strchr(assignment + length + 1, '=') != NULL) {
        if (strchr(assignment, delimiter) != NULL) {
            shc_warn("warning: Open MPI 4 cannot forward %.*s, whose value has both \"=\" and "
                     "\"%c\"",
                     length, assignment, delimiter);
            return;
        }
        length = (int)strlen(assignment);
    }
    char separator[] = {delimiter, '\0'};
    char *longer = format_text("%s%s%.*s", *list, **list ? separator : "", length, assignment);
    free(*list);
    *list = longer;
}

/* Ours come first, so that a value which the user's list gives prevails. */
static char *extend_list(const char *list, char delimiter)
{
    char *ours = copy("");
    for (char **entry = environ; *entry != NULL; entry++) {
        if (starts_with(*entry, "LD_PRELOAD=") || starts_with(*entry, RUN_VARIABLE "=") ||
            (starts_with(*entry, "SHC_") && strchr(*entry, '=') != NULL)) {
            add_variable(&ours, delimiter, *entry);
        }
    }
    if (list == NULL || list[0] == '\0') {
        return ours;
    }
    char *both = format_text("%s%c%s", ours, delimiter, list);
    free(ours);
    return both;
}

static void set_list(const char *name, const char *list, char delimiter)
{
    char *extended = extend_list(list, delimiter);
    set_variable(name, "%s", extended);
    free(extended);
}

static void forward_in_version_4(char **command)
{
    parameters found = find_parameters(command);
    const char *delimiter = found.delimiter != NULL && *found.delimiter ? found.delimiter : ";";
    char **argument = find_parameter(command, USERS_LIST);
    if (argument != NULL) {
        for (; argument != NULL; argument = find_parameter(argument, USERS_LIST)) {
            *argument = extend_list(*argument, *delimiter);
        }
    } else if (found.users_list != NULL) {
        set_list("OMPI_MCA_" USERS_LIST, found.users_list, *delimiter);
    } else {
        set_list("OMPI_MCA_" FILES_LIST, found.files_list, ';');
    }
    free(found.users_list);
    free(found.delimiter);
    free(found.files_list);
}

static void forward_in_version_5(void)
{
    const char *earlier = getenv(PATTERNS);
    set_variable(PATTERNS, "%s,LD_PRELOAD," RUN_VARIABLE ",SHC_*",
                 earlier != NULL && earlier[0] != '\0' ? earlier : DEFAULT_PATTERNS);
}

void forward_variables(char **command)
{
    /* Open MPI's ranks cannot start mpirun, and are too many to each ask ompi_info. */
    if (getenv("OMPI_COMM_WORLD_RANK") == NULL) {
        forward_in_version_4(command);
        forward_in_version_5();
    }
}
