/* Models by name from a Hugging Face hub, kept in the cache that huggingface_hub uses. */
#ifndef SLUICE_SERVER_HUB_HUB_H
#define SLUICE_SERVER_HUB_HUB_H

#include <stdatomic.h>

#include "kernels/error.h"

/* The strings are the values of environment variables: NULL or empty where one is not set. */
struct hub_options {
    const char *token;          /* HF_TOKEN; without it, the file that `hf auth login` saves */
    const char *endpoint;       /* HF_ENDPOINT */
    const char *hub_cache;      /* HF_HUB_CACHE */
    const char *hf_home;        /* HF_HOME */
    const char *xdg_cache_home; /* XDG_CACHE_HOME */
    const char *home;           /* HOME */
    const char *offline;        /* HF_HUB_OFFLINE: 1, ON, YES or TRUE, in any letter case */
    const char *ca_bundle;      /* SSL_CERT_FILE, or else CURL_CA_BUNDLE */

    /* Ask the hub for its latest revision even when the model is cached, as `sluice pull` does. */
    bool refresh;

    /* NULL, or a flag that a signal handler or another thread sets to end a download within a
     * fraction of a second. What has arrived is kept for the next attempt. */
    const atomic_bool *abort;
};

/* Whether the text has the form org/repo or org/repo:TAG. Try it as a local path first. */
bool hub_is_name(const char *text);

/* Returns the path of the model's folder or GGUF file, which the caller frees. Blocks while it
 * downloads what the cache lacks, and shows the progress on standard error. */
char *hub_resolve(const char *name, const struct hub_options *options, struct error *error);

#endif
