# Each file in the folder is one row, and is attached to its prompt.
input: sample/photos
output: out/images
key: name
model: anthropic/claude-haiku-4-5
prompt: A customer sent this picture with a return. What does it show?
fields:
  product: {type: string, description: In five words or fewer}
  condition: [intact, damaged, cannot tell]
