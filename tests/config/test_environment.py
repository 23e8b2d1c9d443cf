import pytest

from localagent.config.environment import without_secrets

SECRET = """OPENAI_API_KEY my_apikey HF_TOKEN LOCALAGENT_PASSPHRASE LOCALAGENT_SERVE_TOKEN
AWS_SECRET_ACCESS_KEY MLFLOW_TRACKING_PASSWORD OTEL_EXPORTER_OTLP_HEADERS https_proxy
LOCALAGENT_MASK_PATTERNS PWD"""
NEEDED = """LOCALAGENT_HOME LOCALAGENT_MAX_TOKENS CUDA_VISIBLE_DEVICES
GGML_VK_VISIBLE_DEVICES VK_ICD_FILENAMES LD_LIBRARY_PATH LLAMA_CPP_LIB_PATH PYTHON_KEYRING_BACKEND
XAUTHORITY TPM2TOOLS_TCTI"""


@pytest.mark.parametrize(("names", "kept"), [(SECRET, False), (NEEDED, True)], ids=["secret", "needed"])
def test_a_helper_process_gets_what_it_needs_and_no_secret(monkeypatch, names, kept):
    for name in names.split():
        monkeypatch.setenv(name, "planted")
    assert list(without_secrets().values()).count("planted") == len(names.split()) * kept
