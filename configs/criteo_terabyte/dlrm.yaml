# Criteo Terabyte with tables of MLPerf's sizes: 204 million rows. Set data.root to the folder of day_0.gz to day_23.gz.
# It has never been trained, so its rates are a starting point. `ctrdist plan` needs none of the files.
data:
  preset: criteo
  train: ["day_?.gz", "day_1?.gz", "day_2[01].gz"]
  valid: day_22.gz
  test: day_23.gz
  features:
    C1: {hash_buckets: 40000000}
    C2: {hash_buckets: 39060}
    C3: {hash_buckets: 17295}
    C4: {hash_buckets: 7424}
    C5: {hash_buckets: 20265}
    C6: {hash_buckets: 3}
    C7: {hash_buckets: 7122}
    C8: {hash_buckets: 1543}
    C9: {hash_buckets: 63}
    C10: {hash_buckets: 40000000}
    C11: {hash_buckets: 3067956}
    C12: {hash_buckets: 405282}
    C13: {hash_buckets: 10}
    C14: {hash_buckets: 2209}
    C15: {hash_buckets: 11938}
    C16: {hash_buckets: 155}
    C17: {hash_buckets: 4}
    C18: {hash_buckets: 976}
    C19: {hash_buckets: 14}
    C20: {hash_buckets: 40000000}
    C21: {hash_buckets: 40000000}
    C22: {hash_buckets: 40000000}
    C23: {hash_buckets: 590152}
    C24: {hash_buckets: 12973}
    C25: {hash_buckets: 108}
    C26: {hash_buckets: 36}
model: {name: dlrm, embedding_dim: 128, hidden: [1024, 1024, 512, 256]}
train: {epochs: 1, batch_size: 65536, validations_per_epoch: 10}
tables: {dense_below: 1000000}
cluster: {workers: 8, device: cuda}
output: runs/criteo_terabyte-dlrm
