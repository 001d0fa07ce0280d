/* Loads the scenarios, and NCCL with them, as Python loads an extension: out of everybody's sight.
 *
 *     loader MODULE ARGUMENT... */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *module = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*play)(int, char **) = module != NULL ? dlsym(module, "play") : NULL;
    if (play == NULL || dlsym(RTLD_DEFAULT, "stand_in_events") != NULL) {
        fprintf(stderr, "loader: %s\n", play == NULL ? dlerror() : "the stand-ins are in sight");
        return 1;
    }
    return play(argc - 1, argv + 1);
}
