"""Uses each covered name once, and saves what comes out: `python redner_tour.py MODULE OBJ OUT`.

The tests run it under real pyredner and under rendopt.pyredner, and compare.
"""

import importlib
import sys

import numpy as np
import torch


def tour(pyredner, path):
    T = torch.tensor
    out = {}
    pyredner.set_print_timing(False)
    pyredner.set_use_gpu(False)
    objects = pyredner.load_obj(path, return_objects=True)
    camera = pyredner.automatic_camera_placement(objects, resolution=(192, 256))
    out["exact placement"] = torch.cat([camera.position, camera.look_at, camera.up, camera.fov])
    for name in ("vertices", "indices", "uvs", "uv_indices", "normals", "normal_indices"):
        out[f"exact {name}"] = getattr(objects[0], name)
    out["exact texels"] = objects[0].material.diffuse_reflectance.texels
    _, ((_, common),), _ = pyredner.load_obj(path, use_common_indices=True, flip_tex_coords=False)
    out["exact common"] = torch.cat([common.vertices, common.uvs], 1)[common.indices.long()]

    sphere = pyredner.generate_sphere(7, 9)
    out.update({f"exact sphere {k}": part for k, part in enumerate(sphere)})
    lumpy = sphere[0] * (1 + 0.3 * sphere[0][:, :1])
    for scheme in ("max", "cotangent"):
        out[f"exact {scheme}"] = pyredner.compute_vertex_normal(lumpy, sphere[1], scheme)
    out["exact rotation"] = pyredner.gen_rotate_matrix(T([0.3, -0.8, 2.0]))
    for k, goal in enumerate([T([1.0, 0, -1]), T([0.0, 2, -5])]):
        lamp = pyredner.generate_quad_light(T([0.0, 2, 3]), goal, T([2.0, 1]), T([1.0, 1, 1]))
        out[f"exact lamp {k}"] = lamp.vertices[lamp.indices.long()]

    # A second object with flat normals and vertex colours, in front of the teapot.
    painted = pyredner.Material(use_vertex_color=True)
    ball = pyredner.Object(
        lumpy * 18 + T([40.0, 20, -90]), sphere[1], painted, colors=sphere[0] / 2 + 0.5
    )
    scene = pyredner.Scene(camera=camera, objects=[*objects, ball])
    camera.position[1] += 60
    out["image albedo"] = pyredner.render_albedo(scene, alpha=True, seed=1)
    lights = {
        "ambient": pyredner.AmbientLight(T([0.8, 1.2, 0.8])),
        "point": pyredner.PointLight(camera.position + T([90.0, 0, 100]), T([8e4, 9e4, 7e4])),
        "directional": pyredner.DirectionalLight(T([1.0, -1, 1]), T([2.0, 3, 2])),
        "spot": pyredner.SpotLight(camera.position, T([0.1, -0.2, 1]), T(40.0), T([2.0, 3, 2])),
    }
    for name, light in lights.items():
        out[f"image {name}"] = pyredner.render_deferred(scene, [light], alpha=True, seed=1)

    generic = torch.linspace(0, 1, 4 * 4 * 5).view(4, 4, 5)
    objects[0].material.generic_texture = pyredner.Texture(generic)
    scales = {"position": 100, "depth": 300, "triangle_id": 16000}
    for name in [
        "position",
        "shading_normal",
        "diffuse_reflectance",
        "depth",
        "geometry_normal",
        "uv",
        "vertex_color",
        "alpha",
        "barycentric_coordinates",
        "roughness",
        "generic_texture",
        "shape_id",
        "triangle_id",
        "material_id",
    ]:
        image = pyredner.render_g_buffer(
            scene, [getattr(pyredner.channels, name)], sample_pixel_center=True
        )
        out[f"image g-buffer {name}"] = image / scales.get(name, 1)

    def albedo(name, **options):
        out[f"image {name}"] = pyredner.render_albedo(scene, seed=1, **options)

    camera.fov = T([60.0])
    camera.resolution = (256, 192)
    albedo("portrait")
    camera.intrinsic_mat = pyredner.generate_intrinsic_mat(
        T([1.5]), T([1.8]), T([0.4]), T([0.2]), T([-0.1])
    )
    albedo("intrinsics")
    camera.intrinsic_mat = None
    camera.viewport = (60, 20, 200, 150)
    albedo("viewport")
    camera.viewport = None
    pose = pyredner.gen_look_at_matrix(camera.position, camera.look_at, camera.up)
    camera.cam_to_world = pose @ pyredner.gen_scale_matrix(T([-1.0, 1, 1]))
    albedo("mirrored")
    camera.camera_type = pyredner.camera_type.orthographic
    camera.cam_to_world = pose @ pyredner.gen_scale_matrix(torch.ones(3) * 200)
    albedo("orthographic")
    camera.cam_to_world = None
    camera.resolution = (48, 64)
    for name in ("fisheye", "panorama"):
        camera.camera_type = getattr(pyredner.camera_type, name)
        albedo(name)
    out["image deferred panorama"] = pyredner.render_deferred(
        scene, [lights["directional"]], seed=1
    )

    camera.camera_type = pyredner.camera_type.perspective
    lamp = pyredner.generate_quad_light(
        T([0.0, 300, -200]), camera.look_at, T([80.0, 80]), T([9.0, 9, 9])
    )
    sky = pyredner.EnvironmentMap(torch.linspace(0.1, 0.6, 8 * 16 * 3).view(8, 16, 3))
    objects[0].material.specular_reflectance.texels = T([0.3, 0.3, 0.3])
    objects[0].material.roughness.texels = T([0.1])
    traced = pyredner.Scene(camera=camera, objects=[*objects, lamp], envmap=sky)
    traced.area_lights[0].intensity = T([30.0, 20, 10])
    out["exact path tracing"] = pyredner.render_pathtracing(
        traced, alpha=True, max_bounces=2, seed=3
    )

    camera.resolution = (192, 192)
    tiled = pyredner.Texture(torch.linspace(0, 1, 48).view(4, 4, 3), T([2.0, 3]))
    objects[0].material = pyredner.Material(diffuse_reflectance=tiled)
    other = pyredner.Camera(
        T([250.0, 90, 0]), camera.look_at, camera.up, camera.fov, resolution=(192, 192)
    )
    batch = [pyredner.Scene(camera=view, objects=objects) for view in (camera, other)]
    out["image batch"] = pyredner.render_albedo(batch, seed=[1, 2])
    out["image lit batch"] = pyredner.render_deferred(batch, list(lights.values())[2:], seed=[1, 2])

    shift = torch.zeros(3, requires_grad=True)
    aim = camera.look_at.clone().requires_grad_()
    target = pyredner.render_albedo(batch[0], seed=1)
    objects[0].vertices = objects[0].vertices + T([10.0, -10, 10]) + shift
    camera.look_at = aim
    image = pyredner.render_albedo(
        pyredner.Scene(camera=camera, objects=objects), num_samples=(16, 32), seed=2
    )
    (image - target).pow(2).sum().backward()
    out["gradient translation"] = shift.grad
    out["gradient camera"] = aim.grad
    return {name: value.detach().numpy() for name, value in out.items()}


if __name__ == "__main__":
    np.savez(sys.argv[3], **tour(importlib.import_module(sys.argv[1]), sys.argv[2]))
